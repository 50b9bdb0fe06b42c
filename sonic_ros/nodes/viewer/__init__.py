"""The browser viewer's process. It is an ordinary client of the topics and services, so it cannot delay a tick."""
