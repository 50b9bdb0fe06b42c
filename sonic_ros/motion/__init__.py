"""Reference motions: clips, playback, heading and blending."""
