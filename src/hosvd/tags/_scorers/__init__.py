"""The methods that score tags for a query, and items for a search. `base.Scorer` is their interface.

Scorers work on integer codes, never on the user's labels. The blend's constants are the same for all data.
They were chosen together, on Last.fm, MovieLens tags and synthetic sets, and are round numbers, not optima.
Where a comment gives a figure, it comes from changing that one constant, on two splits of Last.fm's 5-core
unless it names other data.
"""
