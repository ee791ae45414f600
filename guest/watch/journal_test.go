package watch

import (
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestAReaderGetsEveryEventInOrderOrIsToldOfAnOverflow(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// Short paths meet the bound on events, and long ones that on bytes.
	for padding, kept := range map[int]int{0: maxEvents, 4090: maxPathBytes / 4096} {
		j, all, prefix := newJournal(), []Event{}, strings.Repeat("x", padding)
		for range 12 {
			for range random.IntN(kept / 2) {
				event := Event{Change: "changed", Path: prefix + strconv.Itoa(100_000+len(all))}
				j.add(event)
				event.Seq = int64(len(all) + 1)
				all = append(all, event)
			}
			dropped := max(0, len(all)-kept)
			for _, seq := range []int{random.IntN(len(all) + 1), max(0, dropped-1), dropped, len(all), len(all) + 1} {
				want := append([]Event{{Seq: int64(dropped), Change: "overflow"}}, all[dropped:]...)
				if seq >= dropped && seq <= len(all) {
					want = all[seq:]
				}
				if got, _, _ := j.After(int64(seq)); !slices.Equal(got, want) {
					t.Fatalf("after %d of %d: %d events, want %d", seq, len(all), len(got), len(want))
				}
			}
		}
		if len(all) <= kept {
			t.Fatalf("%d events never filled the journal", len(all))
		}
	}
}

func TestRepeatedChangesMergeOnlyUntilAReaderHasPassedThem(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	j, seq := newJournal(), int64(0)
	for range 2000 {
		var want []Event
		for range random.IntN(5) {
			event := Event{Change: []string{"changed", "created"}[random.IntN(2)], Path: strconv.Itoa(random.IntN(2))}
			j.add(event)
			want = append(want, event)
		}
		want = slices.CompactFunc(want, func(a, b Event) bool { return a == b && a.Change == "changed" })
		if random.IntN(3) == 0 {
			seq = j.Now()
			continue
		}
		for i := range want {
			want[i].Seq = seq + int64(i+1)
		}
		if got, _, _ := j.After(seq); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		seq += int64(len(want))
	}
}

func TestAnEventOrTheEndWakesReadersWhoStillGetWhatCameBefore(t *testing.T) {
	j := newJournal()
	for i, change := range []func(){func() { j.add(Event{Change: "created"}) }, func() { j.end(io.ErrClosedPipe) }} {
		_, changed, _ := j.After(0)
		change()
		select {
		case <-changed:
		default:
			t.Fatalf("change %d woke no reader", i)
		}
	}
	if events, changed, failure := j.After(0); len(events) != 1 || changed != nil || failure != io.ErrClosedPipe {
		t.Fatalf("an ended journal gave %v, %v, %v", events, changed, failure)
	}
}
