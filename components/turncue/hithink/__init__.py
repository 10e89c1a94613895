"""HiThink Turn: labels of intent, and the audio language model that writes them."""
