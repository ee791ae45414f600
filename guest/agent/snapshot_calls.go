package main

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"

	"catnap/guest/account"
	"catnap/guest/boot"
	"catnap/guest/compare"
	"catnap/guest/mounts"
)

const textRecordBytes = 64 << 10

// preparation mirrors GuestPreparation in protocol/guest.ts.
type preparation struct {
	Identity       boot.Identity  `json:"identity"`
	Life           string         `json:"life"`
	KillsExecs     bool           `json:"killsExecs"`
	HoldsInherited bool           `json:"holdsInherited"`
	Mounts         []mounts.Mount `json:"mounts"`
	Sudo           bool           `json:"sudo"`
	Workspace      string         `json:"workspace"`
	Services       []string       `json:"services"`
}

type identity struct {
	sync.Mutex
	machineID string
}

func init() {
	maps.Copy(handlers, map[string]handler{
		"prepare":          prepare,
		"warm":             warm,
		"releaseInherited": func(a *agent, _ *call, _ request) (any, error) { return nothing, a.runner.HoldExisting(false) },
		"sync": func(a *agent, _ *call, _ request) (any, error) {
			return nothing, errors.Join(boot.Sync(a.system.Disk), a.mounts.Sync())
		},
		"census":  func(_ *agent, c *call, _ request) (any, error) { return sendItems(c, compare.Census()) },
		"compare": compareDisks,
	})
}

// prepare does not fail for a template that its user has broken: the sandbox must be there to be mended.
func prepare(a *agent, _ *call, r request) (any, error) {
	if err := a.prepare(r.Preparation); err != nil {
		return nil, err
	}
	report(a.template.StartAfterBoot(r.Preparation.Sudo, r.Preparation.Services))
	return nothing, nil
}

// warm readies a guest to be the base of its template.
func warm(a *agent, _ *call, r request) (any, error) {
	if err := a.prepare(r.Preparation); err != nil {
		return nil, err
	}
	return nothing, a.template.Warm(r.Preparation.Sudo)
}

// prepare may be repeated. User code goes on only if it succeeds.
func (a *agent) prepare(p preparation) (err error) {
	a.identity.Lock()
	defer a.identity.Unlock()
	report(p.Identity.Reseed())
	if a.identity.machineID != p.Identity.MachineID {
		a.identity.machineID = p.Identity.MachineID
		// A disk that is full, or whose /etc the user has rearranged, must still start.
		report(p.Identity.Assume())
		a.services.ForgetVersion()
		a.code.NoteClone()
	}
	account.SetDefaults(a.template.User, cmp.Or(p.Workspace, a.template.Workdir))
	a.drives.SetLife(p.Life)
	if p.KillsExecs {
		a.runner.CancelWaiting()
		a.processes.KillExecs()
		// Last, since a kernel that is being started holds the interpreter until user code goes on.
		defer func() {
			if err == nil {
				a.code.InterruptAll()
			}
		}()
	}
	a.runner.SetIndirect(slices.ContainsFunc(p.Mounts, func(m mounts.Mount) bool { return m.IsDrive }))
	if err := errors.Join(a.mounts.Apply(p.Mounts), a.runner.HoldExisting(p.HoldsInherited)); err != nil {
		return err
	}
	return a.runner.SetFrozen(false)
}

func (c *call) sendChange(change compare.Change, texts [2][]byte) error {
	for side, text := range texts {
		for piece := range slices.Chunk(text, textRecordBytes) {
			_ = c.record(recordStdout+byte(side), piece) // Add returns its error again
		}
	}
	return c.Add(change)
}

func compareDisks(_ *agent, c *call, r request) (any, error) {
	if err := r.Comparison.Run(c.sendChange); err != nil {
		return nil, err
	}
	return nil, c.finish(recordEnd, nothing)
}
