"""The methods that score tags for a query, and items for a search. `base.Scorer` is their interface.

Scorers work on integer codes, never on the user's labels. Constants described as "tuned" were chosen on
Last.fm (whole, its 5-core and samples of its users), MovieLens tags and synthetic sets, and are the same for
all data. Figures in comments are means over two splits of Last.fm's 5-core, unless they say otherwise.
"""
