"""One module for each tool. A tool asks the diagnoser, and words the answer."""
