// Package template does what an image says of itself: whom commands run as, and what it starts.
package template

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"catnap/guest/process"
	"catnap/guest/services"
)

const profilePath = "/.catnap/template.json"

// Profile mirrors Profile in worker/builds/profile.ts. The base image has none.
type Profile struct {
	Format  int               `json:"format"`
	User    string            `json:"user"`
	Workdir string            `json:"workdir"`
	Env     map[string]string `json:"env"`
	// KeepsRun leaves /run a plain folder, as in a container.
	KeepsRun bool            `json:"keepsRun"`
	Services []services.Spec `json:"services"`
	Ready    struct {
		// One of them must be listened on.
		Ports     []int            `json:"ports"`
		Command   *process.Command `json:"command"`
		TimeoutMs int64            `json:"timeoutMs"`
	} `json:"ready"`
	// Preloads has, by language, code that its lasting context runs before the base is saved.
	Preloads map[string]string `json:"preloads"`
}

// ReadProfile returns an empty one with its error.
func ReadProfile() (profile Profile, err error) {
	text, err := os.ReadFile(profilePath)
	if errors.Is(err, fs.ErrNotExist) {
		return profile, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &profile)
	}
	if err == nil && profile.Format != 1 {
		err = fmt.Errorf("its format is %d", profile.Format)
	}
	if err != nil {
		return Profile{}, fmt.Errorf("read %s: %w", profilePath, err)
	}
	return profile, nil
}
