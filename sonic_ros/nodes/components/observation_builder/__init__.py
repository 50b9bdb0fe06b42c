"""The `observation_builder` component."""
