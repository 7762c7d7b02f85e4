// Command peer runs redsync or rueidislock for the benchmark.
// benches/compare/worker/mod.rs describes the protocol.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis"
	rueidispool "github.com/go-redsync/redsync/v4/redis/rueidis"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidiscompat"
	"github.com/redis/rueidis/rueidislock"
)

const (
	lease   = 30 * time.Second
	hotName = "lock:bench:hot"
)

// A library waits for a lock and returns the function that releases it.
type library struct {
	lock  func(name string) (unlock func())
	close func()
}

func main() {
	// Spend memory rather than time in the collector.
	debug.SetGCPercent(400)
	var current library
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words, answer := strings.Fields(input.Text()), ""
		switch words[0] {
		case "connect":
			current = connect(os.Args[1], words[2:])
		case "disconnect":
			current.close()
		case "cycle":
			millis := time.Duration(must(strconv.Atoi(words[4]))) * time.Millisecond
			answer = cycle(current, words[2], must(strconv.Atoi(words[3])), millis)
		default:
			log.Fatal("unknown command ", words[0])
		}
		fmt.Println("ok", answer)
	}
}

func connect(name string, urls []string) library {
	if name == "rueidislock" {
		locker := must(rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption:   rueidis.MustParseURL(urls[0]),
			KeyMajority:    1,
			KeyValidity:    lease,
			NoLoopTracking: true,
			// The default of 20 ms abandons attempts that are only queued behind others.
			TryNextAfter: time.Second,
		}))
		return library{close: locker.Close, lock: func(name string) func() {
			if name == hotName {
				return waitInTurns(locker, name)
			}
			_, unlock, err := locker.WithContext(context.Background(), name)
			check(err)
			return unlock
		}}
	}

	var pools []redis.Pool
	var clients []rueidis.Client
	for _, url := range urls {
		// Over rueidis, which pipelines, redsync is about twice as fast as over go-redis.
		options := rueidis.MustParseURL(url)
		options.PipelineMultiplex = -1
		client := must(rueidis.NewClient(options))
		clients = append(clients, client)
		pools = append(pools, rueidispool.NewPool(rueidiscompat.NewAdapter(client)))
	}
	locks := redsync.New(pools...)
	options := []redsync.Option{
		redsync.WithExpiry(lease),
		redsync.WithTries(math.MaxInt32),
		redsync.WithRetryDelayFunc(func(int) time.Duration { return rand.N(20 * time.Millisecond) }),
	}
	return library{
		lock: func(name string) func() {
			mutex := locks.NewMutex(name, options...)
			check(mutex.Lock())
			return func() { must(mutex.Unlock()) }
		},
		close: func() {
			for _, client := range clients {
				client.Close()
			}
		},
	}
}

// waitInTurns starts its wait anew every 100 ms. On a hot lock all of rueidislock's waiters can
// miss a release, and they have no timer of their own.
func waitInTurns(locker rueidislock.Locker, name string) func() {
	for {
		waiting, giveUp := context.WithCancel(context.Background())
		timer := time.AfterFunc(100*time.Millisecond, giveUp)
		_, unlock, err := locker.WithContext(waiting, name)
		timer.Stop()
		if err == nil {
			return unlock
		}
		if !errors.Is(err, context.Canceled) {
			log.Fatal(err)
		}
	}
}

func cycle(current library, names string, tasks int, duration time.Duration) string {
	var latencies [1500]atomic.Int64
	var running sync.WaitGroup
	start := time.Now()
	for task := range tasks {
		stem := "lock:bench:" + strconv.Itoa(task)
		switch names {
		case "hot":
			stem = hotName
		case "long":
			stem = "lock:bench:" + strings.Repeat("z", 1000) + ":" + strconv.Itoa(task)
		}
		running.Go(func() {
			for began := time.Now(); began.Sub(start) < duration; began = time.Now() {
				name := stem
				if names == "fresh" {
					name += ":" + strconv.FormatInt(began.UnixNano(), 10)
				}
				unlock := current.lock(name)
				taken := time.Since(began)
				unlock()
				if names != "hot" {
					taken = time.Since(began)
				}
				latencies[int(math.Log(float64(taken+1))*50)].Add(1)
			}
		})
	}
	running.Wait()
	var answer strings.Builder
	answer.WriteString(strconv.FormatInt(time.Since(start).Nanoseconds(), 10))
	for bucket := range latencies {
		if count := latencies[bucket].Load(); count > 0 {
			fmt.Fprintf(&answer, " %d:%d", bucket, count)
		}
	}
	return answer.String()
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
