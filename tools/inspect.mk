test: build/promtool

build/promtool: | build/packages/test
	@found=$$(tools/find-promtool) && ln -sf "$$found" $@

# The inspector's page, with uPlot and its licence.
UPLOT := $(addprefix build/uplot/,uPlot.iife.min.js uPlot.min.css LICENSE)
EMBEDDED += $(wildcard web/*.html web/*.css web/*.js web/*.svg) $(UPLOT)

$(UPLOT) build/uplot/ &: web/package.json web/package-lock.json | build/packages/node
	@tools/install-npm web
	@mkdir -p build/uplot
	@cp $(addprefix web/node_modules/uplot/,dist/uPlot.iife.min.js dist/uPlot.min.css LICENSE) build/uplot/
	@touch build/uplot/
