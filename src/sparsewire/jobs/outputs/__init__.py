"""From the files of answers that a job leaves to the output that the user asked for."""
