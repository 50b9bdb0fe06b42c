"""The `decoder` component."""

from sonic_ros.nodes.composition.stage_component import StageComponent
from sonic_ros.pipeline.stages.decoder import DecoderStage


class Decoder(StageComponent[DecoderStage]):
    """Runs `DecoderStage` in either container."""

    is_builtin = True
    stage_class = DecoderStage
    default_name = "decoder"
