"""The one reducer. It handles decisions itself, and gives frames to the dialect of their runner."""
