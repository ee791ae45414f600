package main

import (
	"io"
	"maps"

	"catnap/guest/runs"
)

func init() {
	maps.Copy(handlers, map[string]handler{
		"startRun": startRun,
		"witness":  witness,
		"followRun": onRun(func(run *runs.Run, c *call, r request) error {
			return c.answer(run.Follow(r.Offset, r.timeout(), c.Closed()))
		}),
		"closeRun": onRun(func(run *runs.Run, c *call, _ request) error {
			isTruncated, err := run.Close(c.sendChange)
			if err != nil {
				return err
			}
			return c.finish(recordEnd, map[string]bool{"truncated": isTruncated})
		}),
	})
}

func startRun(a *agent, c *call, r request) (any, error) {
	input, err := io.ReadAll(c)
	if err != nil {
		return nil, err
	}
	run, err := a.runs.Start(r.Command, r.Watch, input)
	if err != nil {
		return nil, err
	}
	return run.Process.Info(), nil
}

// witness lets through what comes before the run has begun.
func witness(a *agent, _ *call, r request) (any, error) {
	run, err := a.runs.Find(r.ID)
	if err != nil {
		return runs.Verdict{}, nil
	}
	return run.Witness(r.Testimony), nil
}

func onRun(work func(*runs.Run, *call, request) error) handler {
	return func(a *agent, c *call, r request) (any, error) {
		run, err := a.runs.Find(r.ID)
		if err != nil {
			return nil, err
		}
		return nil, work(run, c, r)
	}
}
