# The built-in components, in the order in which they are loaded. A file passed as components:=FILE has the same
# format: an entry with one of these names overrides that component, and any other entry adds one.
#
#   NAME:
#     plugin: module:Class, or an entry point in sonic_ros.components
#     container: controller, or host for the process of `sonic host`
#     parameters: {NAME: VALUE}
#     remappings: {FROM: TO}
lowcmd_writer:
  plugin: sonic_ros.nodes.components.lowcmd_writer.node:LowCmdWriter
observation_builder:
  plugin: sonic_ros.nodes.components.observation_builder.node:ObservationBuilder
encoder:
  plugin: sonic_ros.nodes.components.encoder:Encoder
decoder:
  plugin: sonic_ros.nodes.components.decoder:Decoder
planner:
  plugin: sonic_ros.nodes.components.planner:Planner
reporter:
  plugin: sonic_ros.nodes.components.reporter:Reporter
