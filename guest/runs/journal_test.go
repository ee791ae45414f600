package runs

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestAJournalBlocksAtTheFirstStepPastALimitAndAllowsNoneAfterIt(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 1))
		rules := Rules{MaxCalls: random.IntN(20), MaxRequests: random.IntN(20), MaxRepeats: random.IntN(6)}
		var events []Event
		kills := 0
		journal := NewJournal(rules, func(line []byte) {
			var event Event
			if err := json.Unmarshal(line, &event); err != nil {
				t.Fatal(err)
			}
			events = append(events, event)
		}, func() { kills++ })

		counts, repeats, blockedAt := map[counter]int{}, map[string]int{}, 0
		for number := 1; number <= 30; number++ {
			step := Step{Event: Event{"type": "step"}, Counter: counter(random.IntN(3))}
			if step.Counter != uncounted {
				step.Identity = fmt.Sprint(step.Counter, random.IntN(5))
				repeats[step.Identity]++
			}
			counts[step.Counter]++
			isPast := func(count, limit int) bool { return limit > 0 && count > limit }
			if blockedAt == 0 && (isPast(counts[calls], rules.MaxCalls) || isPast(counts[requests], rules.MaxRequests) || isPast(repeats[step.Identity], rules.MaxRepeats)) {
				blockedAt = number
			}
			if verdict := journal.Take(step); verdict.IsRefusal() != (blockedAt > 0) {
				t.Fatalf("seed %d, step %d: %+v", seed, number, verdict)
			}
		}
		tally, last := journal.Tally(), events[len(events)-1]
		if blockedAt == 0 && (kills != 0 || tally.Steps != 30 || len(tally.Findings) != 0) {
			t.Fatalf("seed %d: %+v", seed, tally)
		}
		if blockedAt > 0 && (kills != 1 || tally.Steps != blockedAt || last["type"] != "finding" || last["step"] != float64(blockedAt)) {
			t.Fatalf("seed %d: %+v ends with %v", seed, tally, last)
		}
	}
}

func TestAGuardrailThatOnlyWarnsRefusesTheStepAndIsFoundOnce(t *testing.T) {
	journal := NewJournal(Rules{WarnOnly: []string{"sudo"}}, func([]byte) {}, func() { t.Fatal("it was blocked") })
	for range 3 {
		if !journal.Take(Step{Event: Event{}, Objection: Finding{Guardrail: "sudo", Reason: "no"}}).IsRefusal() {
			t.Fatal("it was allowed")
		}
	}
	if journal.Take(Step{Event: Event{}}).IsRefusal() || len(journal.Tally().Findings) != 1 {
		t.Fatalf("%+v", journal.Tally())
	}
}

func TestAReportIsTakenWholeOrRefusedWithAReason(t *testing.T) {
	whole := []byte(`{"type":"tool","name":"search","input":{"q":[1,12345678901234567890]}}`)
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 2))
		line := append([]byte{}, whole...)
		for range random.IntN(3) {
			line[random.IntN(len(line))] = byte(random.IntN(256))
		}
		written := 0
		journal := NewJournal(Rules{}, func(event []byte) {
			if written++; !json.Valid(event) {
				t.Fatalf("seed %d: %q", seed, event)
			}
		}, nil)
		answer := answerReport(line, journal, bounds{})
		if isTaken := answer["ok"] == true; isTaken != (written == 1) || isTaken && !json.Valid(line) || !isTaken && (answer["reason"] == nil || string(line) == string(whole)) {
			t.Fatalf("seed %d: %q gave %v", seed, line, answer)
		}
	}
}
