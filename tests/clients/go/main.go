// Holds one rueidislock lock until it is killed: holder rueidislock PORT NAME renewed
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

func main() {
	port, name := os.Args[2], os.Args[3]
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{"127.0.0.1:" + port}},
		KeyValidity:  12 * time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}
	held, release, err := locker.WithContext(context.Background(), name)
	if err != nil {
		log.Fatal(err)
	}
	defer release()
	fmt.Println("held")
	<-held.Done()
}
