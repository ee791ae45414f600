package services

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"catnap/guest/fault"
	"catnap/guest/process"
)

func TestThePolicyAndTheExitDecideWhetherAServiceRestarts(t *testing.T) {
	zero, one, kill := 0, 1, 9
	for policy, want := range map[string][2]string{
		"always": {"restarting", "restarting"}, "on-failure": {"exited", "restarting"}, "never": {"exited", "failed"},
	} {
		for i, exit := range []*process.Exit{{ExitCode: &zero}, {ExitCode: &one}, {Signal: &kill}, nil} {
			if state, pause := afterRun(policy, exit, time.Second); state != want[min(i, 1)] || (pause > 0) != (state == "restarting") {
				t.Errorf("%s, exit %d: %s after %v", policy, i, state, pause)
			}
		}
	}
}

func TestPausesDoubleUpToALimitAndStartAgainAfterASteadyRun(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pause, doublings := time.Duration(0), 0
	for range 2000 {
		exit := []*process.Exit{nil, {DurationMs: steadyAfter.Milliseconds() - 1}}[random.IntN(2)]
		if random.IntN(10) == 0 {
			exit, doublings = &process.Exit{DurationMs: steadyAfter.Milliseconds()}, 0
		}
		if _, pause = afterRun("always", exit, pause); pause != min(lastPause, firstPause<<min(doublings, 20)) {
			t.Fatalf("a pause of %v after %d crashes in a row", pause, doublings)
		}
		doublings++
	}
}

func TestOnlyANewerPlanAppliesAndOnlyToServicesThatDiffer(t *testing.T) {
	var started []string
	s := NewSupervisor(process.NewTable(func(c process.Command, _ []byte) (*process.Process, func(func(process.Heads)), error) {
		started = append(started, c.Service+c.Env["V"])
		return nil, nil, fault.New(fault.Invalid, "no such program")
	}, 0), nil)
	spec := func(name string, port int) Spec { return Spec{Name: name, Port: port, Restart: "never"} }
	defer s.Apply(Plan{Version: 9})
	s.Apply(Plan{Version: 1, Env: map[string]string{"V": "1"}, Services: []Spec{spec("a", 1), spec("b", 1), spec("c", 1)}})
	s.Apply(Plan{Version: 3, Env: map[string]string{"V": "3"}, Services: []Spec{spec("a", 1), spec("b", 2)}})
	s.Apply(Plan{Version: 2, Services: []Spec{spec("d", 1)}})
	if _, err := s.Restart("a"); err != nil || !slices.Equal(started, []string{"a1", "b1", "c1", "b3", "a3"}) {
		t.Fatalf("started %v, %v", started, err)
	}
	for name, code := range map[string]string{"a": fault.ServiceNotReady, "c": fault.ServiceNotFound} {
		if _, err := s.Await(name, time.Hour, nil); err == nil || fault.Of(err).Code != code {
			t.Errorf("waiting for %s gave %v", name, err)
		}
	}
}
