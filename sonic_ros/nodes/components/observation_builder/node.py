"""The `observation_builder` component: receives every command, and owns the reference that they change."""

from dataclasses import fields

from sonic_ros.nodes.components import report_topics
from sonic_ros.nodes.components.observation_builder.autostart import Autostart
from sonic_ros.nodes.components.observation_builder.body_inputs import BodyInputs
from sonic_ros.nodes.components.observation_builder.capabilities import (
    list_launch_clips,
    publish_capabilities,
)
from sonic_ros.nodes.components.observation_builder.commands import CommandInputs
from sonic_ros.nodes.components.observation_builder.hands import HandTopics
from sonic_ros.nodes.components.observation_builder.operator_inputs import OperatorInputs
from sonic_ros.nodes.components.observation_builder.pause_aging import PauseAging
from sonic_ros.nodes.components.observation_builder.play_motion import PlayMotionServer
from sonic_ros.nodes.composition.component import ComponentOptions
from sonic_ros.nodes.composition.stage_component import StageComponent
from sonic_ros.nodes.support.announcement import announce_real_controller
from sonic_ros.nodes.support.parameters import declare_parameters
from sonic_ros.parameters.overrides import WRITER_GROUPS
from sonic_ros.pipeline.composition import BUILDER_NAME
from sonic_ros.pipeline.loans import Record
from sonic_ros.pipeline.settings import Settings
from sonic_ros.pipeline.stages.observation_builder import ObservationBuilderStage

_PARAMETER_GROUPS = [field.name for field in fields(Settings) if field.name not in WRITER_GROUPS]


class ObservationBuilder(StageComponent[ObservationBuilderStage]):
    """Connects `ObservationBuilderStage` to the command topics, the services, the action and the hands."""

    is_builtin = True
    is_permanent = True  # it serves sonic/damp and sonic/reset
    stage_class = ObservationBuilderStage
    default_name = BUILDER_NAME

    def __init__(self, options: ComponentOptions) -> None:
        super().__init__(options)
        container = self.get_container_context()
        runtime = container.runtime
        launch_options = runtime.options
        call_queue = container.call_queue
        commands = self.stage.commands
        model_spec = self.resources.model_spec
        declare_parameters(self, runtime.settings, _PARAMETER_GROUPS)
        if not launch_options.is_simulated:
            announce_real_controller(self, launch_options)
        self._command_inputs = CommandInputs(self, runtime.settings, commands, call_queue)
        self._operator_inputs = OperatorInputs(self, launch_options, commands, call_queue)
        self._hand_topics = HandTopics(self, launch_options, commands, self._command_inputs)
        frame_prefix = runtime.settings.monitor.get_frame_prefix(launch_options.namespace)
        BodyInputs(self._command_inputs, commands, frame_prefix)
        launch_clips = list_launch_clips(self.resources, launch_options.motion)
        PlayMotionServer(runtime, self, model_spec, commands, call_queue, launch_clips)
        publish_capabilities(self, self.resources, commands, launch_clips)
        self._status_publisher = self.create_loan_publisher(Record, report_topics.STATUS_RECORD_TOPIC)
        options.bus.add_hook(self, report_topics.STATUS_HOOK, self._report_status)
        if launch_options.has_builtin_simulator:
            options.bus.add_hook(self, "on_idle", PauseAging(self, self.stage.reference_manager).age_command)
        if launch_options.is_simulated and launch_options.autostart:
            should_play = bool(self.resources.clips or model_spec.embedded_clips)
            autostart = Autostart(commands, call_queue, should_play=should_play)
            options.bus.add_hook(self, "on_idle", autostart.record_halts)
            options.bus.add_hook(self, "on_tick_end", autostart.advance)

    def on_idle(self) -> None:
        """Apply the commands that have arrived."""
        self._operator_inputs.poll()
        self._command_inputs.poll()

    def on_command_sent(self) -> None:
        """Publish the hands' commands."""
        self._hand_topics.publish_commands(self.stage.command_state)

    def _report_status(self) -> None:
        loan = self._status_publisher.borrow_loan()
        loan.fields = self.stage.build_status_fields() | {"warnings": self.stage.get_warnings()}
        self._status_publisher.publish(loan)
