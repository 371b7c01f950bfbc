"""What MiniWoB++ and `web` share: one Chromium in a child process, with a tab for each episode.

provider  is the coordinator's side, which sends the child `requests`
chromium  is the child's side, with `input` for actions and `elements.js` for labels
"""
