"""What any command needs in order to run: files, threads, progress and library versions."""
