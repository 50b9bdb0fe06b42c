"""The browser viewer's page, built on viser. It is independent of ROS, so that recordings can use it too."""
