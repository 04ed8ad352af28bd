"""What every other package needs: errors, caps on input, files and JSON, text, and the HTML card."""
