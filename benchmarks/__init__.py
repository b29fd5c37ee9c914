"""Scripts that measure beamcli beside other decoders."""
