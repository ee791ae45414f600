package runs

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
)

// These mirror docs/limits.md.
const (
	maxReportBytes = 256 << 10
	maxReportDepth = 64
	maxNameBytes   = 200
	maxReporters   = 16
)

// report is what an agent says of itself, as one line on the run's socket.
type report struct {
	Type   string `json:"type"`
	Name   string `json:"name"`
	Input  any    `json:"input"`
	Output any    `json:"output"`
}

func isDeeper(value any, depth int) bool {
	switch nested := value.(type) {
	case []any:
		for _, each := range nested {
			if depth == 0 || isDeeper(each, depth-1) {
				return true
			}
		}
	case map[string]any:
		for _, each := range nested {
			if depth == 0 || isDeeper(each, depth-1) {
				return true
			}
		}
	}
	return false
}

func parseReport(line []byte) (r report, err error) {
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	switch err = decoder.Decode(&r); {
	case err != nil:
		return r, fmt.Errorf("the line is not a JSON object of type, name, input and output: %w", err)
	case len(bytes.TrimSpace(line[decoder.InputOffset():])) > 0:
		return r, errors.New("a line has one object")
	case r.Type != "tool" && r.Type != "plan" && r.Type != "note":
		return r, errors.New(`type must be "tool", "plan" or "note"`)
	case r.Name == "" || len(r.Name) > maxNameBytes:
		return r, fmt.Errorf("name must have 1 to %d bytes", maxNameBytes)
	case isDeeper(r.Input, maxReportDepth) || isDeeper(r.Output, maxReportDepth):
		return r, fmt.Errorf("input and output may be nested %d deep", maxReportDepth)
	}
	return r, nil
}

func answerReport(line []byte, journal *Journal, b bounds) map[string]any {
	r, err := parseReport(line)
	if err != nil {
		return map[string]any{"ok": false, "reason": err.Error()}
	}
	step := Step{Event: Event{"type": "agent." + r.Type, "selfReported": true, "name": r.Name, "input": r.Input, "output": r.Output}}
	if r.Type == "tool" {
		input, _ := json.Marshal(r.Input) // it came from JSON, and its keys are now in order
		step.Counter, step.Objection = calls, b.againstReporting(r.Name)
		step.Identity, step.Title = "tool\x00"+r.Name+"\x00"+string(input), fmt.Sprintf("The tool call %q", r.Name)
	}
	verdict := journal.Take(step)
	if verdict.IsRefusal() {
		return map[string]any{"ok": false, "step": verdict.Step, "guardrail": verdict.Guardrail, "reason": verdict.Reason}
	}
	return map[string]any{"ok": true, "step": verdict.Step}
}

// serveReports returns once the listener is closed and each of its clients has left.
func serveReports(listener net.Listener, journal *Journal, b bounds) {
	var clients sync.WaitGroup
	defer clients.Wait()
	for turns := make(chan struct{}, maxReporters); ; {
		turns <- struct{}{}
		client, err := listener.Accept()
		if err != nil {
			return
		}
		clients.Add(1)
		go func() {
			defer clients.Done()
			serveReporter(client, journal, b)
			<-turns
		}()
	}
}

func serveReporter(client net.Conn, journal *Journal, b bounds) {
	defer client.Close()
	// A client need not read the answers, so none waits for it.
	answers := make(chan map[string]any, 1000)
	written := make(chan struct{})
	go func() {
		defer close(written)
		for answer := range answers {
			_ = json.NewEncoder(client).Encode(answer) // it may have left
		}
	}()
	send := func(answer map[string]any) {
		select {
		case answers <- answer:
		default:
		}
	}
	lines := bufio.NewScanner(client)
	for lines.Buffer(nil, maxReportBytes); lines.Scan(); {
		if len(bytes.TrimSpace(lines.Bytes())) > 0 {
			send(answerReport(lines.Bytes(), journal, b))
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		send(map[string]any{"ok": false, "reason": fmt.Sprintf("a line may have %d bytes", maxReportBytes)})
	}
	close(answers)
	<-written
}
