"""From the HetRec 2011 Last.fm files to recommendations, searches and a precision-recall plot.

    python examples/lastfm_tags.py FOLDER

The data (Cantador, Brusilovsky and Kuflik, 2011) is at https://grouplens.org/datasets/hetrec-2011/.
"""

import sys
from pathlib import Path

import hosvd.plot
from hosvd.tags import TagRecommender, evaluate, read_taggings

if len(sys.argv) != 2:
    sys.exit(__doc__)
folder = Path(sys.argv[1])
taggings = read_taggings(
    folder / "user_taggedartists.dat",
    columns={"item": "artistID"},
    names={"item": folder / "artists.dat", "tag": folder / "tags.dat"},
    encoding="cp1252",  # of tags.dat; a file of names in Unicode is read as such
    quoted=False,  # "Weird Al" Yankovic keeps his quotation marks
)
model = TagRecommender(progress=True).fit(taggings)

print("User 2 on Radiohead:", *model.recommend({"user": 2, "item": "Radiohead"})["tag"], sep="\n  ")
print("Rock of the 80s:", *model.search(["rock", "80s"], k=5)["item"], sep="\n  ")
print("Like Miles Davis:", *model.similar("item", "Miles Davis", k=5)["item"], sep="\n  ")
tagged = taggings["item"][taggings["tag"] == "bebop"]
print("Bebop, though no one said so:", *model.search("bebop", k=5, exclude=tagged)["item"], sep="\n  ")

table = evaluate(taggings, core=5, splits=1, progress=True)
print(table.query("k == 5")[["method", "precision", "recall", "f1"]].round(3).to_string(index=False))
hosvd.plot.precision_recall(table).savefig("precision_recall.png", dpi=150)
