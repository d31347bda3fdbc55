task: pusher
