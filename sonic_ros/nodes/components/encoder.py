"""The `encoder` component."""

from sonic_ros.nodes.composition.stage_component import StageComponent
from sonic_ros.pipeline.stages.encoder import EncoderStage


class Encoder(StageComponent[EncoderStage]):
    """Runs `EncoderStage` in either container."""

    is_builtin = True
    stage_class = EncoderStage
    default_name = "encoder"
