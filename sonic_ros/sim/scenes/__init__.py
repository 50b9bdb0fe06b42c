"""The bundled scenes, and the reader of a user's MJCF scene."""
