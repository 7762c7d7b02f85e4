module peer

go 1.27

require (
	github.com/go-redsync/redsync/v4 v4.18.1
	github.com/redis/rueidis v1.0.80
	github.com/redis/rueidis/rueidiscompat v1.0.79
)

require golang.org/x/sys v0.51.0 // indirect
