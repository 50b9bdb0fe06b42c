"""The `lowcmd_writer` component."""
