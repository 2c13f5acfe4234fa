# Generated street scenes: nothing to download.
name: toy
