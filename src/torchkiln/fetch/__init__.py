"""Downloads and installs. No other package opens a connection, except for git in `source`."""
