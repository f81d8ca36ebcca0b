// When the first photons reach the sensors of a wrapped crystal. Driven by benchmarks/photon_timing.py, which owns
// every physical parameter (mm, ns, nm, keV, g/cm3, rad).
//
//   g4timing key=value ...
//
// A beam of gamma rays starts on the front face, y = 0, at time 0. Each event that leaves at least `least_kev` gives
// a line in the file `out`: its deposit, the Cerenkov photons born, and the arrivals of the first kKept photons.
// With `early_ns` above 0, photons that can no longer be among those are dropped, which changes no result.
// The last line holds the run's CPU seconds.

#include <G4Box.hh>
#include <G4EmStandardPhysics_option4.hh>
#include <G4Event.hh>
#include <G4Gamma.hh>
#include <G4LogicalBorderSurface.hh>
#include <G4LogicalVolume.hh>
#include <G4NistManager.hh>
#include <G4OpticalParameters.hh>
#include <G4OpticalPhoton.hh>
#include <G4OpticalPhysics.hh>
#include <G4OpticalSurface.hh>
#include <G4PVPlacement.hh>
#include <G4ParticleGun.hh>
#include <G4PhysicalConstants.hh>
#include <G4ProcessManager.hh>
#include <G4RunManager.hh>
#include <G4StackManager.hh>
#include <G4Step.hh>
#include <G4SystemOfUnits.hh>
#include <G4UserEventAction.hh>
#include <G4UserRunAction.hh>
#include <G4UserStackingAction.hh>
#include <G4UserSteppingAction.hh>
#include <G4VModularPhysicsList.hh>
#include <G4VUserDetectorConstruction.hh>
#include <G4VUserPrimaryGeneratorAction.hh>
#include <Randomize.hh>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace {

constexpr std::size_t kKept = 20;
std::map<std::string, std::string> options;
std::ofstream out;

double Num(const std::string& key) { return std::stod(options.at(key)); }
std::vector<double> List(const std::string& key) {
  std::vector<double> values;
  std::istringstream text(options.at(key));
  for (std::string word; std::getline(text, word, ',');) values.push_back(std::stod(word));
  return values;
}
double PhotonEnergy(double wavelength) { return h_Planck * c_light / (wavelength * nm); }
void AddFlat(G4MaterialPropertiesTable* table, const char* key, double value) {
  table->AddProperty(key, std::vector<double>{1 * eV, 7 * eV}, std::vector<double>{value, value});
}

struct Tally {
  double deposit = 0;
  long cerenkov = 0;
  std::vector<double> arrivals;  // in order

  double Latest(double early) const { return arrivals.size() == kKept ? arrivals.back() : early; }
  void Add(double time) {
    arrivals.insert(std::upper_bound(arrivals.begin(), arrivals.end(), time), time);
    if (arrivals.size() > kKept) arrivals.pop_back();
  }
} tally;

G4Material* Scintillator() {
  const auto z = List("elements"), shares = List("mass_fractions");
  auto* material = new G4Material("scintillator", Num("density") * g / cm3, int(z.size()));
  for (std::size_t k = 0; k < z.size(); ++k)
    material->AddElement(G4NistManager::Instance()->FindOrBuildElement(int(z[k])), shares[k]);

  // Geant4 derives the group velocity from this table, and emits Cerenkov light over its range.
  auto* table = new G4MaterialPropertiesTable;
  auto energies = List("wavelengths");
  for (double& value : energies) value = PhotonEnergy(value);
  table->AddProperty("RINDEX", energies, List("indices"));
  AddFlat(table, "ABSLENGTH", Num("absorption_length"));

  // The sensor's efficiency acts at birth, so that Geant4 spends no time on photons that would not count.
  // It rounds the first component's photons down at each step. A surplus, dropped at birth, makes that loss smaller.
  table->AddConstProperty("SCINTILLATIONYIELD", Num("photons_per_mev") * Num("pde") * Num("surplus") / MeV);
  table->AddConstProperty("RESOLUTIONSCALE", 1);
  const double peak = PhotonEnergy(Num("emission"));
  const auto decays = List("decays"), yields = List("decay_shares");
  for (std::size_t k = 0; k < decays.size(); ++k) {
    const auto n = std::to_string(k + 1);
    table->AddProperty("SCINTILLATIONCOMPONENT" + n, std::vector<double>{0.999 * peak, 1.001 * peak},
                       std::vector<double>{1, 1});
    table->AddConstProperty("SCINTILLATIONTIMECONSTANT" + n, decays[k]);
    table->AddConstProperty("SCINTILLATIONRISETIME" + n, Num("rise"));
    table->AddConstProperty("SCINTILLATIONYIELD" + n, yields[k]);
  }
  material->SetMaterialPropertiesTable(table);
  return material;
}

// The world has no refractive index, so photons end where they leave the coupling layer.
struct Geometry : G4VUserDetectorConstruction {
  G4VPhysicalVolume* Construct() override {
    const double half = Num("side") / 2, depth = Num("thickness"), layer = Num("coupling_thickness");
    const auto place = [](const char* name, double x, double y, G4Material* material, G4VPhysicalVolume* mother,
                          double at) {
      auto* volume = new G4LogicalVolume(new G4Box(name, x, y, x), material, name);
      return new G4PVPlacement(nullptr, {0, at, 0}, volume, name, mother ? mother->GetLogicalVolume() : nullptr,
                               false, 0);
    };
    auto* nist = G4NistManager::Instance();
    auto* grease = nist->BuildMaterialWithNewDensity("grease", "G4_WATER", 1e-6 * g / cm3);  // for light only
    grease->SetMaterialPropertiesTable(new G4MaterialPropertiesTable);
    AddFlat(grease->GetMaterialPropertiesTable(), "RINDEX", Num("coupling_index"));
    auto* world = place("world", half + 1, depth + layer + 1, nist->FindOrBuildMaterial("G4_Galactic"), nullptr, 0);
    auto* crystal = place("crystal", half, depth / 2, Scintillator(), world, depth / 2);
    place("coupling", half, layer / 2, grease, world, depth + layer / 2);

    auto* wrap = new G4OpticalSurface("wrap", unified, groundbackpainted, dielectric_dielectric, Num("sigma_alpha"));
    auto* table = new G4MaterialPropertiesTable;
    AddFlat(table, "RINDEX", 1);  // of the gap
    AddFlat(table, "REFLECTIVITY", Num("reflectivity"));
    AddFlat(table, "SPECULARLOBECONSTANT", 1);
    AddFlat(table, "SPECULARSPIKECONSTANT", 0);
    AddFlat(table, "BACKSCATTERCONSTANT", 0);
    wrap->SetMaterialPropertiesTable(table);
    new G4LogicalBorderSurface("wrap", crystal, world, wrap);
    return world;
  }
};

struct Beam : G4VUserPrimaryGeneratorAction {
  G4ParticleGun gun{G4Gamma::Definition()};
  const double side = Num("side");
  void GeneratePrimaries(G4Event* event) override {
    gun.SetParticleEnergy(511 * keV);
    gun.SetParticleMomentumDirection({0, 1, 0});
    gun.SetParticlePosition({side * (G4UniformRand() - 0.5), -1e-6, side * (G4UniformRand() - 0.5)});
    gun.GeneratePrimaryVertex(event);
  }
};

struct Stacking : G4UserStackingAction {
  const double pde = Num("pde"), surplus = Num("surplus"), early = Num("early_ns"), least = Num("least_kev") * keV;
  G4ClassificationOfNewTrack ClassifyNewTrack(const G4Track* track) override {
    if (track->GetDefinition() != G4OpticalPhoton::Definition()) return fUrgent;
    if (track->GetCreatorProcess()->GetProcessName() == "Cerenkov") {
      ++tally.cerenkov;
      if (G4UniformRand() > pde) return fKill;
    } else if (G4UniformRand() * surplus > 1) {
      return fKill;
    }
    if (early == 0) return fUrgent;
    return track->GetGlobalTime() < early ? fWaiting : fKill;
  }
  void NewStage() override {
    if (tally.deposit < least) stackManager->clear();
  }
};

struct Stepping : G4UserSteppingAction {
  const double back = Num("thickness") + Num("coupling_thickness"), early = Num("early_ns");
  const double pitch = Num("pitch"), active = Num("active"), sensors = Num("sensors");

  bool IsActive(double u) const {
    const double place = u / pitch + sensors / 2, k = std::floor(place);
    return k >= 0 && k < sensors && std::abs(place - k - 0.5) * pitch <= active / 2;
  }
  void UserSteppingAction(const G4Step* step) override {
    auto* track = step->GetTrack();
    if (track->GetDefinition() != G4OpticalPhoton::Definition()) {
      tally.deposit += step->GetTotalEnergyDeposit();
      return;
    }
    const auto& at = track->GetPosition();
    if (at.y() > back - 1e-6 && IsActive(at.x()) && IsActive(at.z())) tally.Add(track->GetGlobalTime());
    if (early > 0 && track->GetGlobalTime() > tally.Latest(early)) track->SetTrackStatus(fStopAndKill);
  }
};

struct Events : G4UserEventAction {
  const double least = Num("least_kev") * keV;
  void EndOfEventAction(const G4Event*) override {
    if (tally.deposit >= least) {
      out << tally.deposit / keV << ' ' << tally.cerenkov;
      tally.arrivals.resize(kKept, INFINITY);
      for (double time : tally.arrivals) out << ' ' << time / picosecond;
      out << '\n';
    }
    tally = {};
  }
};

struct Timer : G4UserRunAction {  // physics tables are built before BeginOfRunAction
  std::clock_t begin = 0;
  void BeginOfRunAction(const G4Run*) override { begin = std::clock(); }
  void EndOfRunAction(const G4Run*) override { out << "# " << double(std::clock() - begin) / CLOCKS_PER_SEC << '\n'; }
};

}  // namespace

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    options[argument.substr(0, argument.find('='))] = argument.substr(argument.find('=') + 1);
  }
  out.open(options.at("out"));
  G4Random::setTheSeed(long(Num("seed")));
  G4RunManager manager;
  manager.SetUserInitialization(new Geometry);

  auto* physics = new G4VModularPhysicsList;
  physics->SetVerboseLevel(0);
  physics->SetDefaultCutValue(0.1 * mm);
  physics->RegisterPhysics(new G4EmStandardPhysics_option4(0));
  physics->RegisterPhysics(new G4OpticalPhysics(0));
  auto* optical = G4OpticalParameters::Instance();
  for (const char* off : {"OpRayleigh", "OpMieHG", "OpWLS", "OpWLS2"}) optical->SetProcessActivation(off, false);
  optical->SetScintFiniteRiseTime(true);
  optical->SetCerenkovMaxBetaChange(2);  // per cent in a step, over which Geant4 takes the yield as linear
  manager.SetUserInitialization(physics);

  manager.SetUserAction(new Beam);
  manager.SetUserAction(new Stacking);
  manager.SetUserAction(new Stepping);
  manager.SetUserAction(new Events);
  manager.SetUserAction(new Timer);
  manager.Initialize();
  // Otherwise each absorbed photon would scintillate.
  auto* processes = G4OpticalPhoton::Definition()->GetProcessManager();
  if (auto* process = processes->GetProcess("Scintillation")) processes->RemoveProcess(process);
  manager.BeamOn(int(Num("events")));
  out.close();
  return out ? 0 : 1;
}
