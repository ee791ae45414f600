package template

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"catnap/guest/account"
	"catnap/guest/code"
	"catnap/guest/fault"
	"catnap/guest/output"
	"catnap/guest/process"
	"catnap/guest/services"
)

const (
	pollEvery = 200 * time.Millisecond
	// Under the time that hostd gives a guest to be prepared.
	afterBootWait = 90 * time.Second
	// A service that has no readiness check gets this long to fail.
	uncheckedWait = 3 * time.Second
	shownBytes    = 700
)

type Template struct {
	Profile
	Services  *services.Supervisor
	Processes *process.Table
	Code      *code.Interpreter

	hasStarted atomic.Bool
}

// StartAfterBoot does nothing in a guest that has been through it, or through Warm.
// It leaves out the services that the sandbox has its own in place of.
func (t *Template) StartAfterBoot(sudo bool, replaced []string) error {
	return t.start(sudo, replaced, min(afterBootWait, t.timeout()))
}

func (t *Template) Warm(sudo bool) error {
	if _, err := account.Lookup(""); err != nil {
		return fault.New(fault.ServiceNotReady, "its USER cannot run commands: %v", err)
	}
	if err := t.start(sudo, nil, t.timeout()); err != nil {
		return err
	}
	for language, text := range t.Preloads {
		if err := t.Code.Preload(code.Cell{Language: language, Code: text, Sudo: sudo, TimeoutMs: t.Ready.TimeoutMs}); err != nil {
			return err
		}
	}
	return nil
}

func (t *Template) timeout() time.Duration {
	return time.Duration(t.Ready.TimeoutMs) * time.Millisecond
}

func (t *Template) start(sudo bool, replaced []string, timeout time.Duration) error {
	if t.hasStarted.Swap(true) || len(t.Profile.Services) == 0 {
		return nil
	}
	t.Services.Apply(services.Plan{Sudo: sudo, Awaited: replaced})
	// A service that fails is restarted at once, so its first run is the one whose output tells why.
	firstRuns := t.Services.List()
	if len(firstRuns) < len(t.Profile.Services) {
		return nil // The readiness check may need what has been left out.
	}
	for began := time.Now(); ; time.Sleep(pollEvery) {
		isOver := true
		for index, status := range t.Services.List()[:len(firstRuns)] {
			if status.Error != "" {
				return fault.New(fault.ServiceNotReady, "its service %q could not start: %s", status.Name, status.Error)
			}
			if exit := status.LastExit; exit != nil && !exit.Succeeded() {
				return fault.New(fault.ServiceNotReady, "its service %q %s%s", status.Name, exit, t.lastWords(firstRuns[index].ProcessID))
			}
			isOver = isOver && status.IsOver
		}
		lack := t.check(sudo, timeout-time.Since(began))
		isUnchecked := len(t.Ready.Ports) == 0 && t.Ready.Command == nil
		switch waited := time.Since(began); {
		case lack == "" && (!isUnchecked || isOver || waited > uncheckedWait):
			return nil
		case lack != "" && (isOver || waited > timeout):
			when := fmt.Sprintf("after %v", timeout)
			if isOver {
				when = "and its start command has ended"
			}
			return fault.New(fault.ServiceNotReady, "%s %s%s", lack, when, t.lastWords(firstRuns[0].ProcessID))
		}
	}
}

// check returns what keeps the template from being ready, or nothing.
func (t *Template) check(sudo bool, timeLeft time.Duration) string {
	if ports := t.Ready.Ports; len(ports) > 0 && !slices.ContainsFunc(ports, services.IsListening) {
		return "nothing listens on port " + strings.ReplaceAll(strings.Trim(fmt.Sprint(ports), "[]"), " ", " or ")
	}
	if t.Ready.Command == nil {
		return ""
	}
	command := *t.Ready.Command
	command.ID, command.Sudo, command.TimeoutMs = process.NewID(), sudo, max(timeLeft, uncheckedWait).Milliseconds()
	exit, _, err := t.Processes.Exec(command, nil, nil)
	if err != nil {
		return fmt.Sprintf("its readiness check could not start (%v)", err)
	}
	defer t.Processes.Remove(command.ID)
	if exit.Succeeded() {
		return ""
	}
	return fmt.Sprintf("its readiness check %s", exit)
}

func (t *Template) lastWords(processID string) string {
	p, err := t.Processes.Find(processID)
	if err != nil {
		return ""
	}
	var text []byte
	end, _, _ := p.Output.State()
	for offset := max(0, end-shownBytes); offset < end; {
		offset = p.Output.Read(offset, func(_ output.Kind, _ int64, data []byte) { text = append(text, data...) })
	}
	if len(text) == 0 {
		return ""
	}
	return ". Its output ends with:\n" + strings.TrimSpace(string(text))
}
