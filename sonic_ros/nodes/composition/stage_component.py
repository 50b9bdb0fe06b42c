"""The component that hosts one ROS-free stage."""

import re
from typing import ClassVar, Generic, TypeVar, cast

from sonic_ros.nodes.composition.component import Component, ComponentOptions
from sonic_ros.pipeline.stage import BusClient, Stage, StageOptions

StageT = TypeVar("StageT", bound=Stage)
_WORD_BOUNDARY_PATTERN = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


class StageComponent(Component, Generic[StageT]):
    """Gives a stage its node's name, remappings and parameters.

    Attributes:
        stage_class: The class to instantiate, unless the options name another.
        default_name: The node's name if none is specified. If empty, it is derived from the stage's class.
        stage: The instance.
    """

    stage_class: ClassVar[type[Stage]] = Stage
    default_name: ClassVar[str] = ""

    def __init__(self, options: ComponentOptions) -> None:
        stage_class = options.stage_class or self.stage_class
        name = self.default_name or _WORD_BOUNDARY_PATTERN.sub("_", stage_class.__name__).lower()
        super().__init__(name, options)
        stage_options = StageOptions(bus=options.bus, resources=options.resources, host=self)
        self.stage = cast(StageT, stage_class(stage_options))

    @classmethod
    def from_stage_options(cls, options: StageOptions) -> BusClient:
        """Create only the stage, which needs no node."""
        return cls.stage_class(options)

    def close(self) -> None:
        """Close the stage."""
        self.stage.close()
