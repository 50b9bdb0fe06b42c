"""Command-line options for the properties that a motion file may not store."""

import argparse

from sonic_ros.motion.decoding.orders import JOINT_ORDERS, QUAT_ORDERS, ColumnOrders


def add_clip_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--fps`, `--joint-order` and `--quat-order` to `parser`."""
    group = parser.add_argument_group("motion file format")
    group.add_argument("--fps", type=float, help="frame rate of files that store none, such as a CSV")
    group.add_argument("--joint-order", choices=JOINT_ORDERS, help="default: detected from the data")
    group.add_argument("--quat-order", choices=QUAT_ORDERS, help="default: detected from the data")


def get_requested_orders(args: argparse.Namespace) -> ColumnOrders:
    """Return the values of `--joint-order` and `--quat-order`, with "" for an omitted option."""
    return ColumnOrders(args.joint_order or "", args.quat_order or "")
