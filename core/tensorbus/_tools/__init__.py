"""What the commands compute, with one module or package for each tool."""
