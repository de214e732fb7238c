"""The one way to fit: starts, their race, momentum and stopping, for every model. `loop.py` shows the whole."""
