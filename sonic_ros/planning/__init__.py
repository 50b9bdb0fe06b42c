"""The kinematic planner: modes, replanning and splicing."""
