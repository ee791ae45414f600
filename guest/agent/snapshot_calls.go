package main

import (
	"errors"
	"maps"
	"slices"
	"sync"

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
}

type identity struct {
	sync.Mutex
	machineID string
}

func init() {
	maps.Copy(handlers, map[string]handler{
		"prepare":          prepare,
		"releaseInherited": func(a *agent, _ *call, _ request) (any, error) { return nothing, a.runner.HoldExisting(false) },
		"sync": func(a *agent, _ *call, _ request) (any, error) {
			return nothing, errors.Join(boot.Sync(a.system.Disk), a.mounts.Sync())
		},
		"census":  func(_ *agent, c *call, _ request) (any, error) { return sendItems(c, compare.Census()) },
		"compare": compareDisks,
	})
}

// prepare may be repeated. User code goes on only if it succeeds.
func prepare(a *agent, _ *call, r request) (any, error) {
	a.identity.Lock()
	defer a.identity.Unlock()
	p := r.Preparation
	report(p.Identity.Reseed())
	if a.identity.machineID != p.Identity.MachineID {
		a.identity.machineID = p.Identity.MachineID
		// A disk that is full, or whose /etc the user has rearranged, must still start.
		report(p.Identity.Assume())
		a.services.ForgetVersion()
	}
	a.drives.SetLife(p.Life)
	if p.KillsExecs {
		a.runner.CancelWaiting()
		a.processes.KillExecs()
	}
	a.runner.SetIndirect(slices.ContainsFunc(p.Mounts, func(m mounts.Mount) bool { return m.IsDrive }))
	if err := errors.Join(a.mounts.Apply(p.Mounts), a.runner.HoldExisting(p.HoldsInherited)); err != nil {
		return nil, err
	}
	return nothing, a.runner.SetFrozen(false)
}

func compareDisks(_ *agent, c *call, r request) (any, error) {
	err := r.Comparison.Run(func(change compare.Change, texts [2][]byte) error {
		for side, text := range texts {
			for piece := range slices.Chunk(text, textRecordBytes) {
				_ = c.record(recordStdout+byte(side), piece) // Add returns its error again
			}
		}
		return c.Add(change)
	})
	if err != nil {
		return nil, err
	}
	return nil, c.finish(recordEnd, nothing)
}
