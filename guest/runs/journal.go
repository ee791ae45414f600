// Package runs watches an agent from outside its processes, and holds it to its guardrails.
package runs

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"catnap/guest/output"
)

// These mirror docs/limits.md.
const (
	maxTraceBytes = 32 << 20
	// Past this, bodies are left out, so that there is room for the steps.
	maxBodiesBytes = 16 << 20
	maxFindings    = 100
	maxDistinct    = 100_000
	maxReasonBytes = 1500
)

// Rules mirrors GuestRules in protocol/run-watch.ts. A limit of 0 is none.
type Rules struct {
	// Nil for the default.
	WritablePaths []string `json:"writablePaths"`
	// Nil for all.
	AllowedTools []string `json:"allowedTools"`
	MaxCalls     int      `json:"maxCalls"`
	MaxRequests  int      `json:"maxRequests"`
	MaxRepeats   int      `json:"maxRepeats"`
	WarnOnly     []string `json:"warnOnly"`
}

type Event map[string]any

type Finding struct {
	Guardrail string `json:"guardrail"`
	Step      int    `json:"step"`
	Reason    string `json:"reason"`
}

// Verdict has a Guardrail if the step must not be taken. Step is 0 for one that was not recorded.
type Verdict Finding

func (v Verdict) IsRefusal() bool { return v.Guardrail != "" }

type counter int

const (
	uncounted counter = iota
	calls
	requests
)

// Step is something that the agent is about to do.
type Step struct {
	Event   Event
	Counter counter
	// The same for two calls that are identical. Empty if it repeats nothing.
	Identity string
	// What a reason calls it.
	Title string
	// A guardrail that is against it whatever came before.
	Objection Finding
}

// Tally mirrors GuestTally in protocol/run-watch.ts. It does not depend on the events, which a full disk can lose.
type Tally struct {
	Steps     int       `json:"steps"`
	Calls     int       `json:"calls"`
	Requests  int       `json:"requests"`
	Findings  []Finding `json:"findings"`
	IsBlocked bool      `json:"isBlocked"`
}

// Journal numbers a run's steps, judges each, and writes them as lines of JSON.
type Journal struct {
	rules     Rules
	write     func(line []byte)
	onBlocked func()

	mutex    sync.Mutex
	tally    Tally
	repeats  map[[16]byte]int32
	bytes    int
	dropped  int
	isSealed bool
}

func NewJournal(rules Rules, write func([]byte), onBlocked func()) *Journal {
	return &Journal{rules: rules, write: write, onBlocked: onBlocked, repeats: map[[16]byte]int32{}, tally: Tally{Findings: []Finding{}}}
}

func toLine(event Event) []byte {
	event["at"] = time.Now().UTC().Format("2006-01-02T15:04:05.000Z")
	line, _ := json.Marshal(event) // it holds only what came from JSON, and plain values
	return append(line, '\n')
}

func (j *Journal) record(event Event) {
	if j.bytes > maxBodiesBytes {
		for _, name := range [...]string{"requestBody", "responseBody", "input", "output"} {
			delete(event, name)
		}
	}
	if j.bytes > maxTraceBytes {
		j.dropped++
		return
	}
	line := toLine(event)
	j.bytes += len(line)
	j.write(line)
}

func (j *Journal) count(step Step) Finding {
	if step.Counter == calls {
		j.tally.Calls++
	} else if step.Counter == requests {
		j.tally.Requests++
	}
	times := j.repeat(step.Identity)
	switch rules := j.rules; {
	case step.Objection.Guardrail != "":
		return step.Objection
	case rules.MaxRepeats > 0 && times > rules.MaxRepeats:
		return Finding{Guardrail: "maxRepeats", Reason: fmt.Sprintf("%s repeats an identical call, which maxRepeats allows %d times.", step.Title, rules.MaxRepeats)}
	case step.Counter == calls && rules.MaxCalls > 0 && j.tally.Calls > rules.MaxCalls:
		return Finding{Guardrail: "maxCalls", Reason: fmt.Sprintf("%s is past maxCalls, %d.", step.Title, rules.MaxCalls)}
	case step.Counter == requests && rules.MaxRequests > 0 && j.tally.Requests > rules.MaxRequests:
		return Finding{Guardrail: "maxRequests", Reason: fmt.Sprintf("%s is past maxRequests, %d.", step.Title, rules.MaxRequests)}
	}
	return Finding{}
}

func (j *Journal) repeat(identity string) int {
	if identity == "" || j.rules.MaxRepeats == 0 {
		return 0
	}
	sum := sha256.Sum256([]byte(identity))
	key := [16]byte(sum[:16])
	if _, isKnown := j.repeats[key]; !isKnown && len(j.repeats) >= maxDistinct {
		clear(j.repeats)
	}
	j.repeats[key]++
	return int(j.repeats[key])
}

// Take says whether the step may be taken. Once the run is blocked, none may.
func (j *Journal) Take(step Step) Verdict {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if j.isSealed {
		return Verdict{}
	}
	if j.tally.IsBlocked {
		last := j.tally.Findings[len(j.tally.Findings)-1]
		return Verdict{Guardrail: last.Guardrail, Reason: "The run has been blocked. " + last.Reason}
	}
	j.tally.Steps++
	finding := j.count(step)
	finding.Step, step.Event["step"] = j.tally.Steps, j.tally.Steps
	if finding.Guardrail != "" {
		step.Event["refused"] = true
	}
	j.record(step.Event)
	j.find(finding)
	return Verdict(finding)
}

// Add is for an event that is no step, such as the end of one. The finding may be empty.
func (j *Journal) Add(event Event, finding Finding) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if !j.isSealed {
		j.record(event)
		j.find(finding)
	}
}

func (j *Journal) find(finding Finding) {
	if finding.Guardrail == "" || j.tally.IsBlocked {
		return
	}
	finding.Reason = output.Shorten(finding.Reason, maxReasonBytes)
	blocks := !slices.Contains(j.rules.WarnOnly, finding.Guardrail)
	isKnown := slices.ContainsFunc(j.tally.Findings, func(other Finding) bool { return other.Reason == finding.Reason })
	if !blocks && (isKnown || len(j.tally.Findings) >= maxFindings) {
		return
	}
	j.tally.Findings = append(j.tally.Findings, finding)
	j.write(toLine(Event{"type": "finding", "guardrail": finding.Guardrail, "step": finding.Step, "reason": finding.Reason}))
	if j.tally.IsBlocked = blocks; blocks {
		j.onBlocked()
	}
}

func (j *Journal) Tally() Tally {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return j.tally
}

// Seal ends the journal. Whatever is asked of it afterwards is allowed, and not recorded.
func (j *Journal) Seal() {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if !j.isSealed && j.dropped > 0 {
		j.write(toLine(Event{"type": "trace.gap", "dropped": j.dropped}))
	}
	j.isSealed, j.repeats = true, nil
}
