# Any of the four common copies. Without a root, SegNet's is downloaded.
name: camvid
