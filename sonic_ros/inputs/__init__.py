"""Operator inputs, which translate keys, gamepads and upstream's messages into `CommandInterface` calls."""
