"""The MQTT broker through which meters and the coordinator talk. It is trusted with nothing but delivery.

Start with `addresses`, which records the broker in use and writes it into invites. Then there are three kinds:

* `embedded`, with its process in `child`: amqtt, which pip installs, for a trial.
* `mosquitto`: the files for one server.
* `cluster`, with `tokens` and `control`: the files for NATS on three servers, its logins, and its revocations.

The last two share `certificates` for TLS, and `folder` for their files' owners and their systemd unit.
"""
