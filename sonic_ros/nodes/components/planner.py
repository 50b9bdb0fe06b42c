"""The `planner` component."""

from sonic_ros.nodes.composition.component import ComponentOptions
from sonic_ros.nodes.composition.stage_component import StageComponent
from sonic_ros.pipeline.stages.planner import PlannerStage


class Planner(StageComponent[PlannerStage]):
    """Runs `PlannerStage` in either container."""

    is_builtin = True
    stage_class = PlannerStage
    default_name = "planner"

    def __init__(self, options: ComponentOptions) -> None:
        super().__init__(options)
        print(f"Planner: {self.stage.engine.description}")
