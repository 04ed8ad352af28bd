"""What every other package needs: errors and limits on input, files and saving, text, and the HTML card."""

VERSION = "0.1.0"
