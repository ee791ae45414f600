// Command agent is process 1 of every sandbox.
package main

import (
	"encoding/json"
	"errors"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"catnap/guest/account"
	"catnap/guest/boot"
	"catnap/guest/channel"
	"catnap/guest/code"
	"catnap/guest/drive"
	"catnap/guest/files"
	"catnap/guest/load"
	"catnap/guest/mounts"
	"catnap/guest/network"
	"catnap/guest/output"
	"catnap/guest/process"
	"catnap/guest/runs"
	"catnap/guest/services"
	"catnap/guest/template"
	"catnap/guest/watch"
)

type agent struct {
	system    boot.System
	runner    *process.Runner
	processes *process.Table
	services  *services.Supervisor
	template  *template.Template
	code      *code.Interpreter
	runs      *runs.Runs
	uploads   *files.Uploads
	watches   *watch.Watches
	pollers   *watch.Pollers
	load      *load.History
	drives    *drive.Client
	mounts    *mounts.Table
	identity  identity
	outcomes  outcomes
}

// Keeps the main thread from the goroutines that change their thread's identity: it is what /proc/1 shows.
func init() { runtime.LockOSThread() }

func main() {
	process.EnterIfAsked()
	runs.ConfineIfAsked()
	log.SetFlags(0)
	log.SetPrefix("agent: ")
	// Caught rather than ignored, since commands would inherit an ignored signal.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT)
	debug.SetMemoryLimit(24 << 20)

	system, err := boot.Start()
	if err != nil {
		log.Fatal(err)
	}
	report(system.GrowDisk())
	// Commands inherit this; the kernel's default of 1,024 is too few for package managers.
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 65536, Max: 1 << 20}); err != nil {
		log.Fatal(err)
	}
	profile, err := template.ReadProfile()
	report(err)
	if !profile.KeepsRun {
		report(boot.EmptyRun())
	}
	account.SetDefaults(profile.User, profile.Workdir)
	runner, err := process.NewRunner(system.NewScratchFile, profile.Env)
	if err != nil {
		log.Fatal(err)
	}
	processes := process.NewTable(runner.Launch, max(output.KeptBytes+16<<20, system.DiskBytes()/10))
	a := &agent{system: system, runner: runner, processes: processes,
		services: services.NewSupervisor(processes, profile.Services), uploads: files.NewUploads(), watches: watch.NewWatches(),
		code: code.NewInterpreter(processes, profile.Env, system.NewScratchFile, system.PathOnDisk("contexts"))}
	a.template = &template.Template{Profile: profile, Services: a.services, Processes: processes, Code: a.code}
	a.pollers, a.load = &watch.Pollers{Watches: a.watches}, load.Start()
	a.runs = &runs.Runs{Table: processes, NewFile: system.NewScratchFile}
	link := channel.NewLink(system.Port, a.serve, a.control)
	a.drives = drive.NewClient(func(first []byte) drive.Stream { return link.Open(first) })
	a.mounts = mounts.NewTable(a.drives, system.NewScratchFile)
	if err := network.Start(link); err != nil {
		log.Fatal(err)
	}
	// A disk that is full, or whose /etc the user has rearranged, must still boot.
	report(errors.Join(boot.PrepareTrust(), network.NameResolver()))
	failed := make(chan error)
	go func() { failed <- link.Serve() }()
	log.Fatal(<-failed)
}

// control keeps user code stopped from before standby until the clock and identity are right again.
func (a *agent) control(payload []byte) {
	var message struct {
		Op          string `json:"op"`
		UnixMs      int64  `json:"unixMs"`
		StaysFrozen bool   `json:"staysFrozen"`
	}
	report(json.Unmarshal(payload, &message))
	switch message.Op {
	case "suspend":
		report(a.runner.SetFrozen(true))
	case "resume":
		report(boot.SetClock(message.UnixMs))
		report(a.runner.SetFrozen(message.StaysFrozen))
	}
}

// report writes to the console: a control message has no reply, and the next step is still worth taking.
func report(err error) {
	if err != nil {
		log.Print(err)
	}
}
