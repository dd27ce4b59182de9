"""The generator-based methods of Hyder and Asif: `latent`, `video-dip`, `joint` and `joint-lowrank`."""
