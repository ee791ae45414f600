package watch

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

func TestPollsGiveEachEventOnceAndARepeatGivesThemAgain(t *testing.T) {
	random, journal := rand.New(rand.NewPCG(3, 4)), newJournal()
	pollers := Pollers{open: []*poller{{id: "a", watch: &Watch{Journal: journal, catchUp: func() {}}}}}
	var made, seen []string
	for poll := range 300 {
		var events []Event
		// The replies before the last are lost.
		for range 1 + random.IntN(3) {
			for range random.IntN(3) {
				made = append(made, strconv.Itoa(len(made)))
				journal.add(Event{Change: "created", Path: made[len(made)-1]})
			}
			_, events, _ = pollers.Poll("a", strconv.Itoa(poll))
		}
		for _, event := range events {
			seen = append(seen, event.Path)
		}
		if !slices.Equal(seen, made) {
			t.Fatalf("saw %v of %v", seen, made)
		}
	}
	if _, _, err := pollers.Poll("b", "0"); err == nil {
		t.Fatal("an unknown watcher was polled")
	}
}
