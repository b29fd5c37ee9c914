def run_the_other_commands(run, name, paths, folder):
    """Each must succeed on these sounds or images. -> the calibrated archive"""
    sources, references = folder / "in", folder / "ref"
    sources.write_text("".join(f"{path}\n" for path in paths))
    references.write_text("".join(f"the cat {n}\n" for n in range(len(paths))))
    model, tuned = ("-m", name), folder / "tuned.safetensors"
    commands = [
        ("score", "--source", sources, "--target", references, *model, "--summary"),
        ("sweep-beam", sources, "--ref", references, *model, "--beams", 2, "--max-length", 4),
        ("calibrate", "--source", sources, "--ref", references, *model, "--beam", 2, "-o", tuned),
        ("decode", sources, "-m", tuned, "--recommended", "--max-length", 4, "--device", "cpu,cpu"),
        ("info", tuned, "--check"),
    ]
    for command in commands:
        done = run(*command)
        assert done.code == 0, (command, done.err)
    return tuned
