"""Maximum likelihood on blocks of rows: designs, the assembler, Newton and irregular maxima."""
