"""Entry point of `python -m sonic_ros`."""

from sonic_ros.cli.main import main

raise SystemExit(main())
