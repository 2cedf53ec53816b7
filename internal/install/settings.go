package install

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/k3join/k3join/internal/config"
	"github.com/k3join/k3join/internal/stage"
	"github.com/k3join/k3join/internal/typed"
	"github.com/k3join/k3join/pkg/fault"
)

// servicePath is the PATH that the service gets, and so the one on which programs count as present.
const servicePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// settings is what a service runs the agent with.
type settings struct {
	args []string // each as --name=value
	env  variables
}

func isAgentVariable(name string) bool {
	return regexp.MustCompile(`^((K3S|RKE2|K3JOIN|CONTAINERD)_\w+|(?i:(HTTP|HTTPS|NO)_PROXY))$`).MatchString(name)
}

// givenSettings returns the agent's settings among this run's arguments and variables.
func givenSettings(args []string) (given settings, err error) {
	before, err := splitWords(os.Getenv("INSTALL_K3S_EXEC"))
	if err != nil {
		return given, fault.New(fault.BadInput, "INSTALL_K3S_EXEC", err, "")
	}
	if given.args, err = normalArgs(slices.Concat(before, args)); err != nil {
		return given, err
	}
	given.env = variables{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if !isAgentVariable(name) || name == stage.FromVariable { // the service must not depend on that directory
			continue
		}
		if !strings.HasPrefix(name, "CONTAINERD_") {
			value = typed.Clean(value)
			if regexp.MustCompile(`_(FILE|DIR|CONF)$`).MatchString(name) {
				value = absolute(value)
			}
		}
		if strings.ContainsFunc(value, unicode.IsControl) {
			return given, notOneLine(name)
		}
		given.env[name] = value
	}
	// A k3s release names a Kubernetes version, which is all of it that applies here.
	if version := typed.Clean(os.Getenv("INSTALL_K3S_VERSION")); version != "" {
		given.env[stage.VersionVariable] = cmp.Or(given.env[stage.VersionVariable], version)
	}
	return given, nil
}

// normalArgs spells the agent's flags in one way, with paths that hold in any directory.
func normalArgs(args []string) (normal []string, err error) {
	set := flagSet(config.NewFlags())
	err = set.ParseAll(config.WithTwoDashes(args), func(flag *pflag.Flag, value string) error {
		value = typed.Clean(value)
		if kind, _ := pflag.UnquoteUsage(flag); kind == "file" || kind == "directory" {
			value = absolute(value)
		}
		normal = append(normal, "--"+flag.Name+"="+value)
		return nil
	})
	if err != nil {
		return nil, &FlagError{err}
	}
	if slices.Contains(set.Args(), "server") {
		return nil, fault.New(fault.BadInput, "usage", errors.New("k3join is only an agent"), "install servers with k3s itself")
	}
	if slices.ContainsFunc(set.Args(), func(arg string) bool { return arg != "agent" }) {
		return nil, &FlagError{errors.New("an argument is neither a flag nor a flag's value")}
	}
	for _, arg := range normal {
		if name, value, _ := strings.Cut(arg, "="); strings.ContainsFunc(value, unicode.IsControl) {
			return nil, notOneLine(name)
		}
	}
	return normal, nil
}

// FlagError is a mistake in the agent's flags, in the words of package pflag, which may quote a secret.
type FlagError struct{ Err error }

func (e *FlagError) Error() string { return "a flag is malformed or unknown" }

func notOneLine(name string) error {
	return fault.New(fault.BadInput, name, errors.New("its value has a line break or another control character"), "")
}

// absolute leaves a token as it is, so that one given in place of its file is still refused as such.
func absolute(path string) string {
	if full, err := filepath.Abs(path); path != "" && err == nil && !config.IsToken(path) {
		return full
	}
	return path
}

func flagSet(flags *config.Flags) *pflag.FlagSet {
	set := pflag.NewFlagSet("agent", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	flags.AddTo(set)
	return set
}

func (s settings) flags() (*config.Flags, error) {
	flags := config.NewFlags()
	return flags, flagSet(flags).Parse(s.args)
}

func (s settings) has(flag string) bool {
	return slices.ContainsFunc(s.args, func(arg string) bool { return strings.HasPrefix(arg, "--"+flag+"=") })
}

// over lays this run's settings over earlier ones, so that a bare run keeps them all.
// Arguments replace all earlier arguments, and a variable the one of its name; an empty one removes it.
func (s settings) over(earlier settings) settings {
	if len(s.args) > 0 {
		earlier.args = nil
	}
	return s.addedTo(earlier)
}

// addedTo is like over, but keeps the earlier flags whose names are not given again.
func (s settings) addedTo(earlier settings) settings {
	merged := settings{args: earlier.args, env: variables{}}
	for _, arg := range s.args {
		name, _ := splitArg(arg)
		merged = merged.without(name)
	}
	maps.Copy(merged.env, earlier.env)
	for _, product := range []string{"K3S_", "RKE2_"} {
		// What is given now must win, however it was given before.
		if s.env[product+"TOKEN"] != "" || s.has("token") {
			delete(merged.env, product+"TOKEN_FILE")
		}
		if s.has("token") || s.has("token-file") || s.env[product+"TOKEN"]+s.env[product+"TOKEN_FILE"] != "" {
			merged = merged.without("token").without("token-file")
		}
		if s.env[product+"URL"] != "" {
			merged = merged.without("server")
		}
	}
	merged.args = slices.Concat(merged.args, s.args)
	maps.Copy(merged.env, s.env)
	maps.DeleteFunc(merged.env, func(_, value string) bool { return value == "" })
	return merged
}

func splitArg(arg string) (name, value string) {
	name, value, _ = strings.Cut(strings.TrimPrefix(arg, "--"), "=")
	return name, value
}

func (s settings) without(flag string) settings {
	s.args = slices.DeleteFunc(slices.Clone(s.args), func(arg string) bool { return strings.HasPrefix(arg, "--"+flag+"=") })
	return s
}

// adoptEnvironment gives this process the service's variables, so that it sees what the service will.
func (s settings) adoptEnvironment() error {
	errs := []error{os.Setenv("PATH", servicePath)}
	for name, value := range s.env {
		errs = append(errs, os.Setenv(name, value))
	}
	return errors.Join(errs...)
}

// secluded moves the server and the token from the arguments to the variables. Anyone can read
// a unit, and the two must outlast a later run that gives only other arguments.
func (s settings) secluded(cfg *config.Config) (settings, error) {
	moved := settings{s.args, maps.Clone(s.env)}
	for flag, variable := range map[string]string{"server": "URL", "token": "TOKEN", "token-file": "TOKEN_FILE"} {
		for _, arg := range s.args {
			if value, found := strings.CutPrefix(arg, "--"+flag+"="); found && value != "" {
				moved.env[cfg.Product.Variable(variable)] = value
			}
		}
		moved = moved.without(flag)
	}
	flags, err := moved.flags()
	if err = errors.Join(err, moved.adoptEnvironment()); err != nil {
		return moved, err
	}
	// A flag beats the config file, but a variable does not.
	after, err := flags.LoadAs(cfg.Product)
	if err == nil && (fmt.Sprint(after.Server) != fmt.Sprint(cfg.Server) || secretOf(after) != secretOf(cfg)) {
		err = fault.New(fault.BadInput, "config", fmt.Errorf("%s has another server or token than the arguments", cfg.ConfigFile), "give each in one place")
	}
	return moved, err
}

func secretOf(cfg *config.Config) string {
	given, _ := cfg.Token() // a missing one is the empty one
	return given.Full().Reveal()
}

// tokens returns the token or its file, however given, to tell a change by.
func (s settings) tokens() (given string) {
	for _, arg := range s.args {
		if name, value, _ := strings.Cut(arg, "="); name == "--token" || name == "--token-file" {
			given = value
		}
	}
	return cmp.Or(given, s.env["K3S_TOKEN_FILE"], s.env["RKE2_TOKEN_FILE"], s.env["K3S_TOKEN"], s.env["RKE2_TOKEN"])
}
