"""The sequence of one tick. The container, `Controller.step` and `sonic replay` all run this function."""

from sonic_ros.pipeline.bus import Bus
from sonic_ros.pipeline.stages.lowcmd_writer import LowCmdWriterStage
from sonic_ros.robot.state import RobotState


def run_tick(bus: Bus, writer: LowCmdWriterStage, robot_state: RobotState, now: float) -> None:
    """Turn one robot state into `writer.command`, and then do everything that can wait.

    Args:
        bus: Connects the stages.
        writer: The first and the last stage.
        robot_state: The robot's latest reading.
        now: Monotonic time, in s.
    """
    bus.is_computing_command = True
    try:
        writer.publish_control_state(robot_state, now)  # the observation, the token and the action follow
        writer.send_command()
    finally:
        bus.is_computing_command = False
    writer.publish_command_state()
    bus.run_deferred_callbacks()
    bus.call_hooks("on_command_sent")
    writer.run_deferred_guards()
    bus.call_hooks("on_tick_end")
    bus.tick += 1
